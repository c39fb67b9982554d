//! The Rust client for Holdfast.
