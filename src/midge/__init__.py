"""On-board vision for the Crazyflie nano-drone.

`__init__.pyi` lists the public names. Each is imported on first access, so that a command imports
only the modules that it needs.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
