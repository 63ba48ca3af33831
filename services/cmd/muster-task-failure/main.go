// Command muster-task-failure runs the task-failure service.
package main

import (
	"example.com/muster/services/internal/server/service"
	"example.com/muster/services/taskfailure"
)

func main() { service.Main(taskfailure.Service) }
