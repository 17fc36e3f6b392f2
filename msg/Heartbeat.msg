# A node is alive. A problem, if it has one, makes the aircraft hold.
string node
string problem
