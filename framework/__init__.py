from glassgrad.errors import UserError as UserError
