// Command muster-apps keeps applications on the nodes where they belong.
package main

import (
	"example.com/muster/services/apps"
	"example.com/muster/services/internal/server/service"
)

func main() { service.Main(apps.Service) }
