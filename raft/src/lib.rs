//! Holdfast's replicated log, on openraft.
