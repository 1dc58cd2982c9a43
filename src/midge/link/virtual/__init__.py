"""A virtual Crazyflie's protocols, without physics or threads. The caller's loop polls them."""
