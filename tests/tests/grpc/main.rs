//! RocketMQ 5's gRPC protocol: with the stock clients, and call by call on the wire.

mod observe;
mod stock;
mod wire;
