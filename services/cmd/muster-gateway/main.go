// Command muster-gateway runs the gateway service.
package main

import (
	"example.com/muster/services/gateway"
	"example.com/muster/services/internal/server/service"
)

func main() { service.Main(gateway.Service) }
