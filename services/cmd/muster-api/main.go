// Command muster-api runs the api service.
package main

import (
	"example.com/muster/services/api"
	"example.com/muster/services/internal/server/service"
)

func main() { service.Main(api.Service) }
