"""Building, binding and launching: everything that needs the device itself."""
