"""Answer requests over HTTP.

    server ─ app ─ queue ─ batch ─ in_use ─ diary
              └─ document

`app` checks a request, and puts it into the `queue`. One thread takes all that wait there, and answers them as a
`batch` with the model that is `in_use`. Another follows promotions, and has the `diary` keep the day's summary.
"""
