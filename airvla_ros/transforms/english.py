"""The little English that reading any instruction takes. It names nothing that an aircraft could handle."""

import re

_THANKS = r"please|kindly|thanks(?: a lot)?|thank you(?: very much)?"
_OPENING = (
    r"hey|hi|hello|ok|okay|alright|all right|now|just|simply|go ahead and|let's|try to|(?:be|make) sure (?:to|you)"
    r"|(?:would|do) you mind|(?:could|can|would|will) you(?: possibly)?|you (?:should|must|need to|have to)"
    r"|i(?: want| need| would like|'d like) you to|your (?:task|job) is to|(?:drone|robot)(?=,)"
)
_CLOSING = r"for (?:me|us)|(?:if|when) you (?:can|could|would)|(?:will|would|could|can) you|(?:right )?now|ok|okay"
_COURTESY = re.compile(rf"^(?:{_OPENING})\b|(?:, )?\b(?:{_THANKS})\b,?|\b(?:{_CLOSING})$")


def plain(instruction: str) -> str:
    """Lower case, and without the courtesies and the final stop, which ask for nothing. One of those alone is kept."""
    text = " ".join(instruction.lower().replace("\N{RIGHT SINGLE QUOTATION MARK}", "'").split())
    while (shorter := " ".join(_COURTESY.sub("", text).split()).strip(" ,.!?")) and shorter != text:
        text = shorter
    return text
