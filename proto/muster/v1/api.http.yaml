type: google.api.Service
config_version: 3

http:
  rules:
    - {selector: muster.v1.FleetService.GetInfo, get: /v1/info}
    - {selector: muster.v1.FleetService.ListNodes, get: /v1/nodes}
    - {selector: muster.v1.FleetService.ListTasks, get: /v1/tasks}
    - {selector: muster.v1.FleetService.ListTaskEvents, get: "/v1/backends/{backend}/tasks/{task_uuid}/events"}
    - {selector: muster.v1.FleetService.ListNodeHistory, get: "/v1/backends/{backend}/nodes/{hostname}/history"}
    - {selector: muster.v1.FleetService.CordonNode, post: "/v1/backends/{backend}/nodes/{hostname}/cordon", body: "*"}
    - {selector: muster.v1.FleetService.UncordonNode, post: "/v1/backends/{backend}/nodes/{hostname}/uncordon", body: "*"}
    - {selector: muster.v1.FleetService.WatchNodes, get: /v1/watch/nodes}
    - {selector: muster.v1.FleetService.WatchTasks, get: /v1/watch/tasks}
    - {selector: muster.v1.FleetService.ListPools, get: /v1/pools}
    - {selector: muster.v1.FleetService.ApplyPools, post: /v1/pools, body: "*"}
    - {selector: muster.v1.FleetService.DeletePool, post: "/v1/pools/{name}/delete", body: "*"}
    - {selector: muster.v1.FleetService.GetCapacity, get: /v1/capacity}
    - {selector: muster.v1.FleetService.Fit, post: /v1/fit, body: "*"}
    - {selector: muster.v1.FleetService.GetNodeMap, get: /v1/node-map}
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
    - {selector: muster.v1.PipelineService.GetLag, get: /v1/pipeline/lag}
    - {selector: muster.v1.PipelineService.ListRecentDeadLetters, get: /v1/pipeline/dead-letters}
    - {selector: muster.v1.IncidentService.ListIncidents, get: /v1/incidents}
    - {selector: muster.v1.IncidentService.GetIncident, get: "/v1/incidents/{id}"}
    - {selector: muster.v1.IncidentService.ListFlaggedNodes, get: /v1/flagged-nodes}
    - {selector: muster.v1.IncidentService.ClearNodeFlag, post: "/v1/backends/{backend}/nodes/{hostname}/clear-flag", body: "*"}
    - {selector: muster.v1.IncidentService.CreateWebhook, post: /v1/webhooks, body: "*"}
    - {selector: muster.v1.IncidentService.ListWebhooks, get: /v1/webhooks}
    - {selector: muster.v1.IncidentService.DeleteWebhook, post: "/v1/webhooks/{name}/delete", body: "*"}
    - {selector: muster.v1.IncidentService.TestWebhook, post: "/v1/webhooks/{name}/test", body: "*"}
    - {selector: muster.v1.IncidentService.CreateSilence, post: /v1/silences, body: "*"}
    - {selector: muster.v1.IncidentService.ListSilences, get: /v1/silences}
    - {selector: muster.v1.IncidentService.EndSilence, post: "/v1/silences/{id}/end", body: "*"}
    - {selector: muster.v1.ReportService.GetGPUHours, get: /v1/reports/gpu-hours}
    - {selector: muster.v1.ReportService.GetGPUSeries, get: /v1/reports/gpu-series}
    - {selector: muster.v1.ReportService.GetReliability, get: /v1/reports/reliability}
