"""`simulate`: episodes of the real environment, with failure rates and the cost of sensor faults."""
