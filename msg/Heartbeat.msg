# A node is alive. A problem, if it has one, makes the aircraft hold.
string node
string problem
string refused  # the instruction that the model refuses, if that is the problem
string graph    # the node graph that it belongs to, if any
