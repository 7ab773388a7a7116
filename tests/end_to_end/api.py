"""A gRPC client that knows nothing but what reflection tells it."""

from google.protobuf import descriptor_pool, json_format, message_factory
from grpc_reflection.v1alpha.proto_reflection_descriptor_database import (
    ProtoReflectionDescriptorDatabase,
)
from harness import TIMEOUT

NO_PROXY = [("grpc.enable_http_proxy", 0)]

# y = w x + b, with b = 0 at first. For x = 0 the first loss is the mean of the squared targets.
LINE = {
    "input_shape": [1],
    "layers": [{"dense": {"units": 1}}],
    "loss": "sum_squared_error",
    "optimizer": {"sgd": {"learning_rate": 0.1}},
    "batch_size": 2,
}
BATCH = [
    {"name": "inputs", "shape": [2, 1], "values": [0, 0]},
    {"name": "targets", "shape": [2, 1], "values": [1, 3]},
]


class Api:
    def __init__(self, channel):
        self.channel = channel
        database = ProtoReflectionDescriptorDatabase(channel)
        pool = descriptor_pool.DescriptorPool(database)
        services = [pool.FindServiceByName(name) for name in database.get_services()]
        assert all(service.methods for service in services)
        self.methods = {
            method.name: method
            for service in services
            if service.full_name.startswith("samesum.")
            for method in service.methods
        }

    def path(self, name):
        return f"/{self.methods[name].containing_service.full_name}/{name}"

    def request(self, method, /, **fields):
        message = message_factory.GetMessageClass(self.methods[method].input_type)()
        return json_format.ParseDict(fields, message).SerializeToString()

    def call(self, method, /, **fields):
        """With one message each way."""
        send = self.channel.unary_unary(self.path(method))
        reply = send(self.request(method, **fields), timeout=TIMEOUT, wait_for_ready=True)
        return message_factory.GetMessageClass(self.methods[method].output_type).FromString(reply)
