"""From groups to schedules, OpenCL source and launch sizes. Needs a device's description, never a device."""
