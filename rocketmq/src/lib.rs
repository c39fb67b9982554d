//! Both RocketMQ protocols, translated to Holdfast broker calls.
