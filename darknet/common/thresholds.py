"""The lowest score and the NMS overlap that detection uses, unless the caller or the model has others."""


class UsualThreshold(float):
    """An argument's default, which a model's own threshold takes the place of."""


USUAL_SCORE, USUAL_OVERLAP = UsualThreshold(0.25), UsualThreshold(0.45)
