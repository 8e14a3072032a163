"""What runs without a click: the schedules and the sensors."""
