#!/usr/bin/env bash
# Runs the Kafka tool that it is named after. provide-kafka.sh links each name below to it.
set -euo pipefail

tools=org.apache.kafka.tools
log_level=warn
case ${0##*/} in
  kafka-server-start) class=kafka.Kafka log_level=info ;;
  kafka-storage) class=kafka.tools.StorageTool ;;
  kafka-configs) class=kafka.admin.ConfigCommand ;;
  kafka-acls) class=$tools.AclCommand ;;
  kafka-console-consumer) class=$tools.consumer.ConsoleConsumer ;;
  kafka-console-producer) class=$tools.ConsoleProducer ;;
  kafka-consumer-groups) class=$tools.consumer.group.ConsumerGroupCommand ;;
  kafka-delete-records) class=$tools.DeleteRecordsCommand ;;
  kafka-get-offsets) class=$tools.GetOffsetShell ;;
  kafka-topics) class=$tools.TopicCommand ;;
  *)
    echo "Run this through a link in the folder that provide-kafka.sh prints." >&2
    exit 2
    ;;
esac

# The variables are those of Kafka's own scripts. The defaults favour a quick start over peak speed.
read -ra options <<<"${KAFKA_HEAP_OPTS:--Xms128m -Xmx512m} \
  ${KAFKA_JVM_PERFORMANCE_OPTS:--XX:+UseSerialGC -XX:TieredStopAtLevel=1 -XX:-UsePerfData} ${KAFKA_OPTS-}"

home=$(dirname "$0")/..
exec "$home/java" -cp "$home/libs/*" \
  -Dorg.slf4j.simpleLogger.defaultLogLevel=$log_level \
  -Dorg.slf4j.simpleLogger.showDateTime=true -Dorg.slf4j.simpleLogger.dateTimeFormat=HH:mm:ss.SSS \
  "${options[@]}" "$class" "$@"
