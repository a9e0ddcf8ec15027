"""Alert rules as pure functions of counts and a time, so that a backtest runs the same code as the live rule."""
