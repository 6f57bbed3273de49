"""Joins a job and passes a barrier, with nothing but grpcio and generated stubs."""

import os
import pathlib
import queue
import secrets
import sys

import grpc
from muster.v1 import link_pb2, request_pb2, service_pb2_grpc


def connect(address, identify=True):
    pem = pathlib.Path(os.environ["MUSTER_CREDENTIAL"]).read_bytes()
    own = pem if identify else None
    return grpc.secure_channel(
        address,
        grpc.ssl_channel_credentials(pem, own, own),
        [("grpc.ssl_target_name_override", "muster"), ("grpc.enable_http_proxy", 0)],
    )


class Member:
    def __init__(self, channel):
        self.id = secrets.randbits(63) + 1
        self.number = 0
        self.outgoing = queue.SimpleQueue()
        self.outgoing.put(link_pb2.ClientFrame(hello={"version": 1}))
        stub = service_pb2_grpc.CoordinatorServiceStub(channel)
        self.incoming = stub.Link(self.frames(), timeout=60)

    def frames(self):
        while True:
            try:
                yield self.outgoing.get(timeout=0.5)
            except queue.Empty:
                yield link_pb2.ClientFrame(ping=True)

    def call(self, **fields):
        acks = [self.number] if self.number else []
        self.number += 1
        request = request_pb2.Request(number=self.number, **fields)
        batch = link_pb2.Batch(member=self.id, acks=acks, requests=[request])
        self.outgoing.put(link_pb2.ClientFrame(batches=[batch]))
        for frame in self.incoming:
            for reply in frame.replies:
                if self.number in reply.numbers:
                    assert not reply.result.HasField("error"), reply.result.error
                    return reply.result
        raise ConnectionError("the link closed")


def probe(address, channel):
    """Calls the standard services, whose few bytes are written out here."""
    check = "/grpc.health.v1.Health/Check"
    if channel.unary_unary(check)(b"", timeout=30) == b"\x08\x01":
        print("health: serving")
    reflect = channel.stream_stream(
        "/grpc.reflection.v1alpha.ServerReflection/ServerReflectionInfo"
    )
    if b"muster.v1.CoordinatorService" in next(reflect(iter([b"\x3a\x00"]))):
        print("reflection: lists the service")
    try:
        connect(address, identify=False).unary_unary(check)(b"", timeout=30)
    except grpc.RpcError as error:
        print("without a certificate:", error.code().name)
    link = channel.stream_stream("/muster.v1.CoordinatorService/Link")
    answer = link_pb2.ServerFrame.FromString(next(link(iter([b"\xff\xff"]))))
    print("malformed frame:", answer.goodbye.message)


def main(address):
    channel = connect(address)
    probe(address, channel)
    member = Member(channel)
    welcome = member.call(join={"job": "job", "host": "python"}).welcome
    member.call(
        generation=welcome.generation,
        arrive={"group": 1, "index": 0, "kind": "KIND_BARRIER"},
    )
    print("passed the barrier in a job of", welcome.size)
    member.call(leave={})
    channel.close()


if __name__ == "__main__":
    main(sys.argv[1])
