"""Reading the forms in which users write a plant: functions, python-control systems and transfer functions."""
