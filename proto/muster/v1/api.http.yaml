type: google.api.Service
config_version: 3

http:
  rules:
    - {selector: muster.v1.FleetService.GetInfo, get: /v1/info}
    - {selector: muster.v1.FleetService.ListNodes, get: /v1/nodes}
    - {selector: muster.v1.FleetService.ListTasks, get: /v1/tasks}
    - {selector: muster.v1.FleetService.ListTaskEvents, get: "/v1/backends/{backend}/tasks/{task_uuid}/events"}
    - {selector: muster.v1.FleetService.ListBackends, get: /v1/backends}
    - {selector: muster.v1.FleetService.AddBackend, post: /v1/backends, body: "*"}
    - {selector: muster.v1.FleetService.ListAgentLogs, get: "/v1/backends/{backend}/logs"}
    - {selector: muster.v1.FleetService.SetConditionRules, post: "/v1/backends/{backend}/condition-rules", body: "*"}
    - {selector: muster.v1.FleetService.ConfirmInventory, post: "/v1/backends/{backend}/confirm-inventory", body: "*"}
    - {selector: muster.v1.FleetService.DropInventory, post: "/v1/backends/{backend}/drop-inventory", body: "*"}
    - {selector: muster.v1.FleetService.AcceptCluster, post: "/v1/backends/{backend}/accept-cluster", body: "*"}
    - {selector: muster.v1.FleetService.RetireBackend, post: "/v1/backends/{backend}/retire", body: "*"}
    - {selector: muster.v1.FleetService.Republish, post: /v1/republish, body: "*"}
    - {selector: muster.v1.FleetService.GetCaller, get: /v1/whoami}
    - {selector: muster.v1.FleetService.CreateToken, post: /v1/tokens, body: "*"}
    - {selector: muster.v1.FleetService.ListTokens, get: /v1/tokens}
    - {selector: muster.v1.FleetService.RevokeToken, post: "/v1/tokens/{id}/revoke", body: "*"}
    - {selector: muster.v1.FleetService.ListAuditEntries, get: /v1/audit}
