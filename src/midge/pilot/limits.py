"""What a user may ask of a flight, simulated or real."""

MAX_FLIGHT_S = 3600
