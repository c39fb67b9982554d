//! Holdfast's queue model: topics, pulls, holds and groups.
