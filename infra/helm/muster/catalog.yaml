# What each service's binary needs. The templates name no service: a new one takes a line here and an
# entry under `services` in values.yaml.
#
#   kafka     It uses Kafka.
#   role      Its database role. With `owner`, it has migrations too.
#   grpc      It serves gRPC, and so authenticates its callers.
#   calls     The services that it calls.
#   public    Which of its ports is for clients. Other services get a headless Service.
#   api       It serves people, over HTTP.
#   osmo      It serves OSMO's token exchange and WebSockets, which an Ingress reaches on a port of its own.
#   links     It sends people links to the page.
#   xids      It reads the values' xidTable.
gateway: {kafka: true, grpc: true, calls: [node-state, scheduler, apps], public: grpc, osmo: true}
node-state: {kafka: true, role: nodestate, owner: true, grpc: true}
usage: {kafka: true, role: usage, owner: true, calls: [node-state, task-failure]}
task-failure: {kafka: true, role: taskfailure, owner: true, grpc: true, calls: [node-state, devices], links: true}
devices: {kafka: true, role: devices, owner: true, grpc: true, calls: [node-state], xids: true}
scheduler: {kafka: true, role: scheduler, owner: true, grpc: true, calls: [node-state, task-failure]}
apps: {kafka: true, role: apps, owner: true, grpc: true, calls: [scheduler]}
api: {kafka: true, role: api, grpc: true, calls: [node-state, task-failure, scheduler, apps], public: http, api: true}
