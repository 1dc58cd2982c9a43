"""The drone's chips and camera, simulated around the apps' own C."""
