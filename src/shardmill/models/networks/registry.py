"""The registry of networks: the Keras side of each spec that the training loop fits."""

from shardmill.models.card import Card
from shardmill.models.networks.audio import MelCnn
from shardmill.models.networks.base import Network
from shardmill.models.networks.decoder import ResNetWithDecoder
from shardmill.models.networks.encoder import SentenceEncoder, SoundEncoder
from shardmill.models.networks.images import LinearOnPixels, SmallCnn
from shardmill.models.networks.own import OwnNetwork
from shardmill.models.networks.resnet import PretrainedResNet
from shardmill.models.networks.tables import BagOfWords, LinearAndDeep
from shardmill.models.networks.vit import PretrainedTransformer
from shardmill.models.specs.audio import AudioModel
from shardmill.models.specs.backbones import FrozenBackbone, SentenceBackbone, SoundBackbone, TransformerBackbone
from shardmill.models.specs.base import ModelSpec
from shardmill.models.specs.decoder import Decoder
from shardmill.models.specs.images import Cnn, Softmax
from shardmill.models.specs.own import OwnModel
from shardmill.models.specs.tables import TableModel, TextModel

NETWORKS: dict[type[ModelSpec], type[Network]] = {
    Softmax: LinearOnPixels,
    Cnn: SmallCnn,
    TableModel: LinearAndDeep,
    TextModel: BagOfWords,
    AudioModel: MelCnn,
    FrozenBackbone: PretrainedResNet,
    TransformerBackbone: PretrainedTransformer,
    SentenceBackbone: SentenceEncoder,
    SoundBackbone: SoundEncoder,
    Decoder: ResNetWithDecoder,
    OwnModel: OwnNetwork,
}


def network_of(spec: ModelSpec, card: Card) -> Network:
    """The Keras side of a spec, or of its nearest base class that has one."""
    return next(NETWORKS[kind] for kind in type(spec).mro() if kind in NETWORKS)(card)
