"""The corpora that `valle download` knows, with the SHA-256 sums that torchaudio lists."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Published:
    folder_url: str
    suffix: str
    licence: str
    sums: dict[str, str]  # by part; the first is the default


CATALOGUE = {
    "libritts": Published(
        "https://www.openslr.org/resources/60",
        ".tar.gz",
        "CC BY 4.0",
        {
            "train-clean-100": "c5608bf1ef74bb621935382b8399c5cdd51cd3ee47cec51f00f885a64c6c7f6b",
            "train-clean-360": "ce7cff44dcac46009d18379f37ef36551123a1dc4e5c8e4eb73ae57260de4886",
            "train-other-500": "e35f7e34deeb2e2bdfe4403d88c8fdd5fbf64865cae41f027a185a6965f0a5df",
            "dev-clean": "da0864e1bd26debed35da8a869dd5c04dfc27682921936de7cff9c8a254dbe1a",
            "dev-other": "d413eda26f3a152ac7c9cf3658ef85504dfb1b625296e5fa83727f5186cca79c",
            "test-clean": "234ea5b25859102a87024a4b9b86641f5b5aaaf1197335c95090cde04fe9a4f5",
            "test-other": "33a5342094f3bba7ccc2e0500b9e72d558f72eb99328ac8debe1d9080402f10d",
        },
    ),
    "librispeech": Published(
        "https://www.openslr.org/resources/12",
        ".tar.gz",
        "CC BY 4.0",
        {
            "train-clean-100": "d4ddd1d5a6ab303066f14971d768ee43278a5f2a0aa43dc716b0e64ecbbbf6e2",
            "train-clean-360": "146a56496217e96c14334a160df97fffedd6e0a04e66b9c5af0d40be3c792ecf",
            "train-other-500": "ddb22f27f96ec163645d53215559df6aa36515f26e01dd70798188350adcb6d2",
            "dev-clean": "76f87d090650617fca0cac8f88b9416e0ebf80350acb97b343a85fa903728ab3",
            "dev-other": "12661c48e8c3fe1de2c1caa4c3e135193bfb1811584f11f569dd12645aa84365",
            "test-clean": "39fde525e59672dc6d1551919b1478f724438a95aa55f874b576be21967e6c23",
            "test-other": "d09c181bba5cf717b3dee7d4d592af11a3ee3a09e08ae025c5506f6ebe961c29",
        },
    ),
    "ljspeech": Published(
        "https://data.keithito.com/data/speech",
        ".tar.bz2",
        "public domain",
        {"LJSpeech-1.1": "be1a30453f28eb8dd26af4101ae40cbf2c50413b1bb21936cbcdc6fae3de8aa5"},
    ),
    "vctk": Published(
        "https://datashare.ed.ac.uk/bitstream/handle/10283/3443",
        ".zip",
        "CC BY 4.0",
        {"VCTK-Corpus-0.92": "f96258be9fdc2cbff6559541aae7ea4f59df3fcaf5cf963aae5ca647357e359c"},
    ),
}
