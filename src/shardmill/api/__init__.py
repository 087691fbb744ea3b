"""Answer requests over HTTP.

    server ─ app ─ waiting ─ batch ─ in_use ─ diary
              └─ document

`app` checks a request, and leaves it `waiting`. One thread takes all that wait, and answers them as a
`batch` with the model that is `in_use`. Another follows promotions, and has the `diary` keep the day's summary.
"""
