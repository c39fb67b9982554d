//! Tests of real `holdfast` processes, from outside. They share one program, so that it is linked once.

mod cli;
mod consuming;
mod operations;
#[expect(dead_code, reason = "some helpers serve the tests of failover and holds")]
mod support;
