"""What turns an encoder's frames into a loss, and into tokens."""

from search_space.specs.head import Head
from trainers.models.heads.attention import AttentionHead
from trainers.models.heads.classifier import ClassifierHead
from trainers.models.heads.ctc import CtcHead
from trainers.models.heads.transducer import TransducerHead

AnyHead = CtcHead | ClassifierHead


def build_head(spec: Head, width: int, dropout: float = 0.0) -> AnyHead:
    """Each has `loss`, which sums over the batch and takes lengths on the host, and `decode`."""
    if spec.kind == "attention":
        return AttentionHead(spec, width, dropout)
    if spec.kind == "transducer":
        return TransducerHead(spec, width, dropout)
    return (ClassifierHead if spec.kind == "classifier" else CtcHead)(spec, width)
