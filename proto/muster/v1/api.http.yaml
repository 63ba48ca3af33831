type: google.api.Service
config_version: 3

http:
  rules:
    - {selector: muster.v1.FleetService.GetInfo, get: /v1/info}
    - {selector: muster.v1.FleetService.ListNodes, get: /v1/nodes}
    - {selector: muster.v1.FleetService.ListTasks, get: /v1/tasks}
