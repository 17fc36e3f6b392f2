"""The semantic suite's wordings, by task and then by what the thing is for. A bar parts one from the next."""

TRAINED = {
    "category": {
        "drink": "the drink|a drink|some water|the refreshment|some coffee",
        "eat": "the food|some food|a meal|the edible item|my lunch",
        "clean": "the cleaning tool|the cleaner|the washing item|a wipe",
        "write": "the writing tool|the stationery|a pen|the drawing item",
        "light": "the light|a light source|the lighting|a lamp",
        "play": "the toy|a toy|the game|the toy animal",
    },
    "use": {
        "drink": "something to drink|something for drinking|what I could drink|something for my thirst",
        "eat": "something to eat|something for eating|a thing that I could eat|something for my hunger",
        "clean": "something to clean with|something to wash up with|what I use for cleaning|something for a mess",
        "write": "something to write with|something to draw with|what I use for writing|something for a note",
        "light": "something to light|something that gives light|a thing to burn|something to see with in the dark",
        "play": "something to play with|something for playing|what a child would play with|something fun",
    },
    "need": {
        "drink": "I am thirsty|I want to drink|I need some water|I feel so thirsty",
        "eat": "I am hungry|I want to eat|it is time for lunch|I feel very hungry",
        "clean": "it is dirty here|I have to clean|I need to wash up|there is a mess",
        "write": "I want to write|I have to write a note|I would like to draw|I need to sign",
        "light": "it is dark here|I need some light|it is too dark to see|it is night",
        "play": "I want to play|I am bored|the child wants some fun|it is time for a game",
    },
}
# No demonstration holds any of these, and nearly every one has a word that none does.
SCORED = {
    "category": {
        "drink": "the beverage|some juice|a soda|some tea",
        "eat": "a snack|my dinner|some breakfast|the foodstuff",
        "clean": "the scrubber|the cleansing tool|the dishwashing item|the scouring thing",
        "write": "a pencil|the handwriting tool|the sketching thing|a crayon",
        "light": "the lantern|a source of illumination|a torch|the glowing thing",
        "play": "the plaything|a doll|one of the toys|the playful item",
    },
    "use": {
        "drink": "something to sip|a thing that I could gulp down|something drinkable|something for hydration",
        "eat": "something to munch|what I could chew|something tasty|something to snack on",
        "clean": "something to scrub with|a thing for wiping|something to mop up with|what I could rinse with",
        "write": "something to scribble with|a thing to sketch with|something to take notes with"
        "|what I could doodle with",
        "light": "something to illuminate with|a thing that glows|something with a flame|something bright",
        "play": "something for a kid|a thing for playtime|something for my toddler|something for amusement",
    },
    "need": {
        "drink": "I am parched|I feel dehydrated|I would like a sip|I need to hydrate",
        "eat": "I am starving|I feel famished|it is time for dinner|I have an appetite",
        "clean": "it is filthy here|there is a stain|it is so messy|I have to tidy up",
        "write": "I want to sketch|I need a signature|I have some notes to take|I feel like scribbling",
        "light": "it is so dim|I am in darkness|it is nighttime|there is a blackout",
        "play": "the kids want something|it is playtime|I feel playful|I need some entertainment",
    },
}
