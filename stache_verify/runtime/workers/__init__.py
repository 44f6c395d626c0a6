"""Scale-out on Ray, which is imported only once a job has proved to be long."""
