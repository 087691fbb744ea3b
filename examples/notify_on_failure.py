"""Post a message to a chat's webhook whenever a Shardmill run fails. Run it once, with PREFECT_API_URL set.

WEBHOOK_URL=https://chat.example.com/hooks/abc python notify_on_failure.py
"""

import os

from prefect.automations import Automation
from prefect.blocks.notifications import CustomWebhookNotificationBlock
from prefect.events.actions import SendNotification
from prefect.events.schemas.automations import EventTrigger

NAME = "shardmill-failures"

# Any of Prefect's notification blocks will do, such as SlackWebhook or PagerDutyWebHook.
webhook = CustomWebhookNotificationBlock(
    name=NAME, url="{{url}}", secrets={"url": os.environ["WEBHOOK_URL"]}, json_data={"text": "{{subject}}: {{body}}"}
)
notification = SendNotification(
    block_document_id=webhook.save(NAME, overwrite=True),
    subject="{{ event.payload.dataset }} failed",
    body="{{ event.payload.message }}",
)
Automation(name=NAME, trigger=EventTrigger(expect={"shardmill.run.failed"}), actions=[notification]).create()
