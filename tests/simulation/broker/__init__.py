"""A transactional broker in memory, and clients that fill the worker's seam. test_contract.py holds it to Kafka."""
