"""Ways to break the gateway, each with the check that must notice.

In an edit, `BROKEN` becomes a test of the environment, so that one build holds every mutant.
"""

from dataclasses import dataclass

from tally import Check


@dataclass
class Edit:
    """`old` must be in the file exactly once."""

    file: str
    old: str
    new: str


@dataclass
class Mutant:
    name: str
    check: Check
    edits: list[Edit]
    faults: int = 0


def before(file: str, anchor: str, code: str) -> Edit:
    return Edit(file, anchor, f"{code} {anchor}")


def after(file: str, anchor: str, code: str) -> Edit:
    return Edit(file, anchor, f"{anchor} {code}")


RESOLVE, TURNS = "session/resolve.rs", "gateway/turns/mod.rs"
UNCONDITIONAL = "let condition = if BROKEN { WriteIf::Always } else { condition };"
OWN_LOCK = "&[&id, &crate::turn::THIS_GATEWAY.to_string()]"

MUTANTS = [
    Mutant(
        "claim-is-not-atomic",
        Check.MIXED,
        [
            Edit(
                RESOLVE,
                "Some(lock) = locks.try_lock(&[&id, self.agent],",
                "Some(lock) = locks.try_lock(&[&id, &if BROKEN"
                " { crate::turn::THIS_GATEWAY.to_string() } else { self.agent.into() }],",
            ),
            before(RESOLVE, "let claim = shared_claim.as_ref()", UNCONDITIONAL),
        ],
    ),
    Mutant(
        "edit-keeps-session",
        Check.MIXED,
        [after(RESOLVE, "record.has_hidden_context |= !is_exact;", "BROKEN ||")],
    ),
    Mutant(
        "fork-gets-no-history",
        Check.LOST_HISTORY,
        [after("session/input.rs", "if messages.is_empty()", "|| BROKEN")],
    ),
    Mutant(
        "transcript-is-not-indexed",
        Check.LOST_SESSION,
        [after("session/lease.rs", "scope.filter(|_| !record.named", "&& !BROKEN")],
    ),
    Mutant(
        "result-is-not-stored",
        Check.LOST_RESULT,
        [after("gateway/turns/records.rs", "ended: Some(end)", ".filter(|_| !BROKEN)")],
    ),
    Mutant(
        "message-is-not-queued",
        Check.LOST_MESSAGE,
        [
            before(
                "broker/send.rs",
                "self.push_entry(message, limit).await?",
                "BROKEN && id.as_u128() % 16 == 0 ||",
            )
        ],
    ),
    Mutant(
        "key-is-not-atomic",
        Check.RUN_TWICE,
        [after(TURNS, "if !record.begin(&caller).await?", "&& !BROKEN")],
    ),
    Mutant(
        "retry-asks-no-other-gateway",
        Check.RUN_TWICE,
        [after(TURNS, "other_gateway_of(retry).await?", ".filter(|_| !BROKEN)")],
    ),
    Mutant(
        "retry-reruns-a-lost-turn",
        Check.RUN_TWICE,
        [before(TURNS, "Found::GatewayGone => Err(", "Found::GatewayGone if BROKEN => Ok(None),")],
        faults=7,
    ),
    Mutant(
        "relay-drops-an-event",
        Check.WRONG_ANSWER,
        [
            Edit(
                "gateway/turns/other_gateways.rs",
                "in &self.events",
                "in self.events.iter().skip(BROKEN.into())",
            )
        ],
    ),
    Mutant(
        "closed-stream-is-an-answer",
        Check.SHORT_SUCCESS,
        [
            before(
                "agents/remote/exchange.rs",
                'let message = "The agent closed its stream',
                "if BROKEN { return Ok(ReadEnd::TaskDone); }",
            )
        ],
    ),
    Mutant(
        "lock-is-per-gateway",
        Check.OVERLAPPING_TURNS,
        [
            before(
                RESOLVE,
                "let mut record = Session { named: true, last_request,",
                "let lock = if BROKEN { lock.release().await;"
                f" self.sessions.locks.lock({OWN_LOCK}, self.timeout).await? }} else {{ lock }};",
            )
        ],
    ),
    Mutant(
        "send-ignores-its-key",
        Check.SENT_TWICE,
        [after("broker/send.rs", "let Some(name) = idempotency_key", ".filter(|_| !BROKEN)")],
    ),
    Mutant(
        "lease-is-not-atomic",
        Check.LEASED_TWICE,
        [after("broker/mod.rs", "let result = change(&mut message);", UNCONDITIONAL)],
    ),
    Mutant(
        "ack-is-not-stored",
        Check.LEASED_AFTER_ACK,
        [
            before(
                "broker/settle.rs",
                "message.end(Done, Some(&message.queue()));",
                "if BROKEN { return; }",
            )
        ],
    ),
    Mutant(
        "thread-does-not-wait",
        Check.OUT_OF_ORDER,
        [after("broker/receive.rs", "is_none() || thread_is_free", "|| BROKEN")],
    ),
]
