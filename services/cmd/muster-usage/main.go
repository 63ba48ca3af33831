// Command muster-usage runs the usage service.
package main

import (
	"example.com/muster/services/internal/server/service"
	"example.com/muster/services/usage"
)

func main() { service.Main(usage.Service) }
