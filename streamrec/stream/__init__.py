"""The Kafka edge: topics, the transactional loop and the wiring of each role."""
