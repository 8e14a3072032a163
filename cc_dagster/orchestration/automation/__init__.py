"""What starts runs without a click: the sensor and the schedules."""
