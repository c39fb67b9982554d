"""Writes the protocol's descriptors, as rocketmq-python-client publishes them, to standard output."""

import sys

from google.protobuf.descriptor_pb2 import FileDescriptorSet
from rocketmq.grpc_protocol import definition_pb2, service_pb2

descriptors = FileDescriptorSet()
for module in (definition_pb2, service_pb2):
    module.DESCRIPTOR.CopyToProto(descriptors.file.add())
sys.stdout.buffer.write(descriptors.SerializeToString())
