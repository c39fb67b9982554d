//! Launches real Holdfast clusters, and tests them from outside.
