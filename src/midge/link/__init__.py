"""The PC's links to the drone: the camera stream, the radio, and virtual servers for both."""
