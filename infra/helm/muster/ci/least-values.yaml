# The least that must be set.
auth: {existingSecret: muster-auth}
kafka: {brokers: ["kafka:9092"]}
postgres: {url: "postgres://postgres:5432/muster", passwordSecret: muster-postgres}
