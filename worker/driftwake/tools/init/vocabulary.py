"""Words that are usual in the names of fields and topics. They settle only what the values leave open."""

from driftwake.files.names import words


def _set(text: str) -> frozenset[str]:
    return frozenset(text.split())


ID_WORDS = _set("id uuid guid key ref reference number no nr")
CODE_WORDS = _set("id code postcode postalcode zipcode zip mcc bin sku")
"""Of whole numbers that are categories."""
PERSONAL_WORDS = _set("email phone mobile iban pan ssn password firstname lastname surname fullname cardnumber cvv")

TIME_WORDS = _set("time timestamp ts date datetime at epoch when millis ms")
EVENT_TIME_WORDS = _set("event occurred created placed opened time timestamp ts")
OTHER_TIME_WORDS = _set("due deadline expires expiry expiration until by scheduled expected estimated birth since last")
"""Of times that are not when the record's event happened."""

LABEL_WORDS = _set("label class target y truth")
OUTCOME_WORDS = _set("outcome result verdict decision resolution category intent is was")
ADVERSE_EVENTS = _set("chargeback fraud dispute refund return complaint cancellation default failure incident abuse")
EVENTS = ADVERSE_EVENTS | _set("click conversion purchase install signup churn escalation")
"""Topics of these have a record only for an instance to which it happened."""


def stems(name: str) -> set[str]:
    """The words of a name, in the singular.

    >>> sorted(stems("shop.Chargebacks")), stems("class")
    (['chargeback', 'shop'], {'class'})
    """
    return {word if word.endswith("ss") else word.removesuffix("s") for word in words(name)}
