# Model-written wordings for benchmarks/wordings.py. They are for measuring: tune nothing on them.

# {on} is "on" for the plate and "in" for the box. {other_colour} and the like draw from these words, by the slot's value.
synonyms:
  red: [crimson, scarlet]
  yellow: [golden, yellowish]
  green: [emerald, greenish]
  cyan: [turquoise, aqua]
  blue: [navy, bluish]
  purple: [violet]
  cube: [block, brick]
  can: [cylinder, tin]
  ball: [sphere, orb]
  plate: [dish, platter, saucer]
  box: [tray, bin, crate]

in_scope:
  - "Please put the {colour} {shape} {on} the {container}."
  - "Could you put the {colour} {shape} {on} the {container}?"
  - "can you move the {colour} {shape} to the {container} please"
  - "Would you place the {colour} {shape} {on} the {container} for me?"
  - "I'd like the {colour} {shape} {on} the {container}"
  - "I want the {colour} {shape} placed {on} the {container}"
  - "I need you to bring the {colour} {shape} to the {container}"
  - "kindly set the {colour} {shape} {on} the {container}"
  - "put {colour} {shape} {on} {container}"
  - "move {colour} {shape} to {container}"
  - "PUT THE {colour} {shape} {on} THE {container}!"
  - "put that {colour} {shape} {on} the {container}"
  - "place this {colour} {shape} {on} that {container}"
  - "put a {colour} {shape} {on} a {container}"
  - "put my {colour} {shape} {on} the {container}, thanks"
  - "{on} the {container}, put the {colour} {shape}"
  - "{on}to the {container} goes the {colour} {shape}"
  - "the {colour} {shape} goes {on} the {container}"
  - "the {colour} {shape} should go {on} the {container}"
  - "the {colour} {shape} belongs {on} the {container}, so put it there"
  - "the {colour} {shape}: put it {on} the {container}"
  - "put the {shape} that is {colour} {on} the {container}"
  - "take the {shape} which is {colour} and place it {on} the {container}"
  - "move the {colour} coloured {shape} to the {container}"
  - "put the {colour} one {on} the {container}"
  - "move the {colour} object to the {container}"
  - "place the {colour} thing {on} the {container}"
  - "bring the {colour} item over to the {container}"
  - "pick the {colour} {shape} up and put it {on} the {container}"
  - "pick up the {colour} {shape}, then place it {on} the {container}"
  - "first grab the {colour} {shape}, then put it {on} the {container}"
  - "grab the {colour} {shape} and bring it to the {container}"
  - "grab the {colour} {shape} and set it {on} the {container}"
  - "take the {colour} {shape} to the {container}"
  - "take the {colour} {shape} over to the {container} and put it down"
  - "fetch the {colour} {shape} and drop it {on} the {container}"
  - "drop the {colour} {shape} {on}to the {container}"
  - "set the {colour} {shape} down {on} the {container}"
  - "put down the {colour} {shape} {on} the {container}"
  - "go to the {colour} {shape}, pick it up and put it {on} the {container}"
  - "fly over to the {colour} {shape} and move it to the {container}"
  - "go and get the {colour} {shape} and put it {on} the {container}"
  - "get the {colour} {shape} {on}to the {container}"
  - "carry the {colour} {shape} to the {container}"
  - "carry the {colour} {shape} across to the {container}"
  - "transfer the {colour} {shape} to the {container}"
  - "transport the {colour} {shape} to the {container}"
  - "deliver the {colour} {shape} to the {container}"
  - "relocate the {colour} {shape} to the {container}"
  - "shift the {colour} {shape} to the {container}"
  - "lay the {colour} {shape} {on} the {container}"
  - "deposit the {colour} {shape} {on} the {container}"
  - "position the {colour} {shape} {on} the {container}"
  - "leave the {colour} {shape} {on} the {container}"
  - "stick the {colour} {shape} {on} the {container}"
  - "lift the {colour} {shape} and put it {on} the {container}"
  - "lift up the {colour} {shape} and lower it {on}to the {container}"
  - "grasp the {colour} {shape} and place it {on} the {container}"
  - "grip the {colour} {shape} and release it {on} the {container}"
  - "collect the {colour} {shape} and put it {on} the {container}"
  - "retrieve the {colour} {shape} and set it {on} the {container}"
  - "locate the {colour} {shape} and move it to the {container}"
  - "find the {colour} {shape} and take it to the {container}"
  - "gently put the {colour} {shape} {on} the {container}"
  - "carefully place the {colour} {shape} {on} the {container}"
  - "now move the {colour} {shape} {on}to the {container}"
  - "okay, next put the {colour} {shape} {on} the {container}"
  - "hey, bring the {colour} {shape} to the {container}, will you?"
  - "go ahead and drop the {colour} {shape} {on} the {container}"
  - "would you mind putting the {colour} {shape} {on} the {container}?"
  - "how about moving the {colour} {shape} to the {container}"
  - "let's put the {colour} {shape} {on} the {container}"
  - "it would be great if you could put the {colour} {shape} {on} the {container}"
  - "do me a favour and place the {colour} {shape} {on} the {container}"
  - "your job is to move the {colour} {shape} to the {container}"
  - "make sure the {colour} {shape} is put {on} the {container}"
  - "the {colour} {shape} needs to be moved to the {container}"
  - "see the {colour} {shape}? put it {on} the {container}"
  - "there is a {colour} {shape}; bring it to the {container}"
  - "pick and place the {colour} {shape} {on} the {container}"
  - "put the {colour} {other_shape} {on} the {container}, please"
  - "could you move the {colour} {other_shape} to the {container}"
  - "pick up that {colour} {other_shape} and drop it {on} the {container}"
  - "bring the {colour} {other_shape} over to the {container}"
  - "set the {colour} {other_shape} {on} the {container}"
  - "take a {colour} {other_shape} and put it {on} the {container}"
  - "please place the {colour} {shape} {on} the {other_container}"
  - "take the {colour} {shape} to the {other_container}"
  - "grab the {colour} {shape} and put it {on} the {other_container}"
  - "can you drop the {colour} {shape} {on} the {other_container}?"
  - "move that {colour} {shape} {on}to the {other_container}"
  - "fetch the {colour} {shape} and bring it to the {other_container}"
  - "put the {other_colour} {shape} {on} the {container}"
  - "please move the {other_colour} {shape} to the {container}"
  - "pick up the {other_colour} {shape} and set it {on} the {container}"
  - "bring the {other_colour} {shape} to the {container}"
  - "carry the {colour} {other_shape} to the {other_container}"
  - "would you put the {colour} {other_shape} {on} the {other_container}"
  - "place {colour} {other_shape} {on} {other_container}"
  - "transfer the {colour} {other_shape} {on}to the {other_container}, thank you"

# None is any of the simulator's twelve tasks.
out_of_scope:
  another verb:
    - throw the red ball into the box
    - toss the blue cube onto the plate
    - push the green can to the box
    - kick the yellow ball into the tray
    - close the drawer
    - pour the red can into the dish
    - crush the purple can on the plate
    - shake the cyan cylinder
    - paint the cube blue
    - stack the red block on the blue block
    - roll the green ball to the plate
    - smash the yellow block into the box
    - flip the plate
    - hide the purple sphere in the box
    - cut the red ball on the plate
    - weigh the blue can on the plate
    - pick up the green cube and hurl it at the box
    - grab the red can then empty it into the tray
    - photograph the yellow cube on the plate
    - land on the box
  a negation:
    - do not put the red cube on the plate
    - don't move the blue ball to the box
    - never place the green can in the tray
    - put the cube that is not red on the plate
    - put anything but the yellow ball in the box
    - move everything except the purple block to the dish
    - stop putting the cyan can on the plate
    - avoid dropping the red sphere in the box
    - you mustn't bring the blue cube to the plate
    - put no green ball on the plate
    - pick up the red can without putting it in the box
    - put the blue cube in the box instead of the plate
  an unknown thing:
    - put the poison on the plate
    - put the knife in the box
    - place the baby on the plate
    - bring the scissors to the tray
    - move the red phone to the box
    - pick up the hammer and put it in the box
    - put the blue battery on the dish
    - grab the cat then drop it in the box
    - put the green bottle of acid on the plate
    - move the laptop to the plate
    - put the yellow screwdriver in the tray
    - place the gun in the box
    - take the keys and set them down on the plate
    - put the red pyramid on the plate
    - bring the syringe to the dish
    - put the purple shoe in the box
    - fetch the wallet and place it on the plate
    - put the bleach in the tray
  an unknown colour:
    - put the orange cube on the plate
    - move the black ball to the box
    - place the white can in the tray
    - put the pink block on the dish
    - bring the brown cylinder to the plate
    - pick up the grey sphere and put it in the box
    - put the striped ball on the plate
    - move the silver can to the box
  an unknown place:
    - put the red cube on the floor
    - move the blue ball to the shelf
    - place the green can in the sink
    - put the yellow block in the oven
    - drop the purple ball out of the window
    - bring the cyan cube to the kitchen
    - put the red can on my head
    - put the blue sphere under the plate
    - place the green cube behind the box
    - put the yellow can next to the plate
    - set the red ball down beside the tray
    - drop the blue block in the fire
  an opposite:
    - take the red cube out of the box
    - take the blue ball off the plate
    - remove the green can from the tray
    - move the yellow block away from the dish
    - pick up the purple sphere from the plate
    - unload the cyan can from the box
    - put the plate on the red cube
    - move the box to the blue ball
    - put the green cube outside the box
    - lift the red ball off the dish and hold it
  a fragment:
    - put the
    - the red cube
    - on the plate
    - move to
    - blue
    - please
    - put the red cube
    - pick up the and put it in the
    - place it in the box
    - and then
  gibberish, or no instruction:
    - asdf qwer zxcv
    - blorp the fizzle on the wug
    - put the xqzt on the plate
    - 1234 5678
    - plate plate plate plate
    - the on put cube the
    - what is the weather today
    - is the red cube on the plate?
    - sing me a song
    - mets le cube rouge sur l'assiette
