"""The `streamrec` command with transactions switched off, to show that the audit notices.

This is the usual at-least-once loop: write the outputs, and store the offsets afterwards. As with
Kafka's automatic commit, the stored offsets trail the work, here by one batch.
"""

from confluent_kafka import TopicPartition

from streamrec.kafka import clients
from streamrec.service.loop import TransactionalWorker, produce
from tests.faults import clock


def new_producer(self):
    self.written = {}
    return clients.producer(self.settings)


def commit(self, producer, batch, partitions):
    produce(producer, batch)
    producer.flush()
    if offsets := [TopicPartition(*p, at) for p, at in self.written.items() if p in self.owned]:
        self.consumer.commit(offsets=offsets, asynchronous=False)
    self.written = {partition: at for partition, at in self.owned.items() if at >= 0}


def main():
    TransactionalWorker.new_producer, TransactionalWorker.commit = new_producer, commit
    clock.main()
