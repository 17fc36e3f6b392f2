std_msgs/Header header
bool connected
bool armed
bool guided
string mode
