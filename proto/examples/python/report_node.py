"""Reports one node to a gateway. MUSTER_TOKEN holds the backend's credential, if it needs one."""

import argparse
import os
import sys
import uuid
from datetime import datetime, timezone

import grpc

from muster.operator.listener_pb2 import AckMessage, ListenerMessage
from muster.operator.listener_pb2_grpc import ListenerServiceStub
from muster.operator.messages_pb2 import UpdateNodeBody


def connect(url: str) -> grpc.Channel:
    scheme, _, address = url.rstrip("/").rpartition("://")
    if scheme == "https":
        return grpc.secure_channel(address, grpc.ssl_channel_credentials())
    return grpc.insecure_channel(address)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("backend")
    parser.add_argument("hostname")
    parser.add_argument("--gpus", default="8")
    parser.add_argument("--gateway", default="http://127.0.0.1:50051", help="https means TLS")
    args = parser.parse_args()

    message = ListenerMessage(
        uuid=uuid.uuid4().hex,
        timestamp=datetime.now(timezone.utc).isoformat(),
        update_node=UpdateNodeBody(
            hostname=args.hostname,
            available=True,
            conditions=["Ready"],
            allocatable_fields={"nvidia.com/gpu": args.gpus},
        ),
    )
    metadata = [("backend-name", args.backend), ("muster-explain-rejections", "true")]
    if token := os.environ.get("MUSTER_TOKEN"):
        metadata.append(("authorization", f"Bearer {token}"))

    with connect(args.gateway) as channel:
        try:
            ack: AckMessage = ListenerServiceStub(channel).SendListenerMessage(message, metadata=metadata, timeout=30)
        except grpc.RpcError as error:
            # After UNAVAILABLE, send the same message again: a repeat changes nothing.
            sys.exit(f"{error.code().name}: {error.details()}")
    if ack.rejection:
        sys.exit(f"rejected: {ack.rejection}")
    print(f"reported {args.backend}/{args.hostname}")


if __name__ == "__main__":
    main()
