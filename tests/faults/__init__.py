"""The fault harness: real processes on real Kafka, checked by an oracle. See docs/guarantees.md."""
