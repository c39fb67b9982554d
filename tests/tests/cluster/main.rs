//! Tests of real `holdfast` processes, from outside. They share one program, so that it is linked once.

mod bad_input;
mod bad_start;
mod cli;
mod consuming;
mod failover;
mod grpc_tools;
mod holds;
mod operations;
mod quorum;
mod restarts;
mod support;
