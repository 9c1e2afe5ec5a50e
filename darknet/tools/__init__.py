"""Operations on a whole network or data set."""
